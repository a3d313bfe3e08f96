"""The tuned paths, one module each. `timing` finds them, and times each against stock.

A module has:

SWITCH   the environment variable that, set to 1, gives the stock path
TARGETS  the targets where the switch changes anything
CASES    by name, a function that sets a workload up on the GPU and returns the call to time. That call goes
         through vLLM's own dispatch, and is captured in a graph

It imports vLLM only inside its functions.
"""
