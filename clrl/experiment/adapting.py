"""Dynamic evaluation: an agent learns a task for a few more steps before it is scored on it."""

from contextlib import closing

from clrl.agents.agent import Agent
from clrl.agents.backends.policy import Policy
from clrl.config.run import RunConfig
from clrl.envs.sequence import Stretch, Task
from clrl.envs.sources import OneTask
from clrl.envs.spaces import TaskFacts
from clrl.envs.vec import TaskEnvs
from clrl.generators import Stream, generator, seeded_globals


def adapted(agent: Agent, config: RunConfig, row: int, task: Task, facts: TaskFacts, steps: int) -> Policy:
    """`agent` is a spare copy of the run's after `row` stretches, with `task` among its tasks. It trains as it does
    at any new stretch, on training's reset seeds."""
    column, adapter = agent.tasks.index(task.label), agent.learner.interface.adapter(task.label, facts)
    if config.sequence.order == "fixed":
        for stretch in agent.schedule(config.sequence.stretches())[:row]:
            for met in stretch.steps_by_task:
                agent.admit(met)
    agent.admit(column)
    rng, n_envs = generator(config.seed, Stream.PROBES, column), config.agent.n_envs
    source = OneTask(task, column, n_envs, config.sequence.layouts, rng, adapter.facts, adapter)
    with seeded_globals(generator(config.seed, Stream.GLOBAL)), closing(TaskEnvs(source)) as envs:
        envs.reset()
        agent.start(Stretch({column: steps}), envs)
        while agent.steps_left > 0:
            agent.learn_rollout()
    return agent.policy(task.label, facts)
