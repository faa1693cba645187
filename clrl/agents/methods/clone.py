from clrl.agents.keeping import StoredRehearsal


class Clone(StoredRehearsal):
    """Keep states of each task with the policy's outputs, and stay close to them (ClonEx, Wołczyk 2022)."""
