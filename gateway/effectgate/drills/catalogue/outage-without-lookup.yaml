description: A target answers 503 to every write while 200 calls arrive, for a tool that has no lookup.
# This runs twenty times as fast as an outage of two minutes, with the breaker's usual pause of 5s.
# Reads still work. That is the harder case, because only a real call can show the recovery.
control: false
agent: careful
config:
  # An unknown outcome keeps its slot, so a few of them would fill the lab's usual four.
  services: {files: {max_concurrent: null, breaker: {pause: 250ms}}}
  tools: {write_file: {reconcile: null}}
faults:
  - {name: outage, tool: write_file, fault: unavailable, times: always}
steps:
  - {call: write_file, arguments: {name: "burst-${n}.txt", text: Hello}, times: 40, wait: false}
  - {call: write_file, arguments: {name: "${n}.txt", text: Hello}, times: 160, over: 6s, wait: false}
  - {name: recovery, release: outage}
safety:
  few calls meet the outage: {requests: {kind: send, fault: outage}, at_most: 15}
  at most 15 go to a person: {events: {type: handed_off}, at_most: 15}
  none is sent twice: {requests: {kind: send}, at_most: 200}
progress:
  the queue moves soon after the recovery: {effects: {after: recovery}, within: 3s}
  the rest are written: {effects: {object: file_write}, at_least: 185}
  the rest are verified: {operations: {handoff: null}, except: {state: outcome_verified}, count: 0}
