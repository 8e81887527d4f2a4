# METADATA
# description: The entry point. A folder that defines this rule itself takes this file's place.
package effectgate

import data.effectgate.builtin

# METADATA
# entrypoint: true
decision := builtin.decision
