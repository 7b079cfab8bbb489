//! The controller, the agent and the guard as state machines.
