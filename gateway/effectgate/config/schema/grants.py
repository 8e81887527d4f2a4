"""A grant as written: the policy package's model, with `after.within` as a duration."""

from pydantic import Field

from effectgate.config.schema.section import PositiveDuration
from effectgate_policies import grants


class After(grants.After):
    """A call that the tenant must have made, which is verified and has not been compensated."""

    within: PositiveDuration = Field(description="How long ago it may have been verified.")


class Grant(grants.Grant):
    """Permission to call tools. Of the grants that match a call, the least demanding applies."""

    after: After | None = Field(None, description="Match only after a verified call of a tool.")
