"""The two engines that evaluate a policy: `embedded` in this process, and `server` over HTTP."""
