"""Every rule that can stop a request from being sent. Nothing in this package does I/O.

A call is first authenticated, checked against its tool's schema and allowed by the policy. It then
meets these modules in order, and each module lists its own checks in order.

1. `admission`: may the call become an operation? Asked once, in the transaction that records it.
2. `retries`: has the step any attempts and time left? Asked before every attempt.
3. `authority`: do the configuration and the policy still allow it? Asked before every attempt.
4. `attempt`: may the attempt be committed? Asked in the transaction that commits it.
5. `permit`: may the committed attempt leave? Asked just before its first byte.

A check that passes gives None. At admission, a check that fails raises `Refused`. Later it gives a
`Wait`, which ends by itself once its cause does, or a `Stop`, after which nothing more is sent.
The tool's own expressions run between 3 and 4. If a pre-read's `require` does not hold, or the
request cannot be built, the step ends with `retries.step_failed`.

A target may ask for input in the middle of an attempt. The caller's answer then meets `authority`,
`inputs` and `permit` before it is passed on.

The other modules hold the reasoning that the checks share: `duplicates`, `picking_up`,
`objections`, `follow_ups`, `resending`, `resource_changes`, `post_restore`, `breaker`, `bursts` and
`pace`. All read the journal through `view.JournalView`, and the commands record what they decide.
"""
