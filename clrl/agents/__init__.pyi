from . import methods as methods
from .agent import Agent as Agent
from .batch import Batch as Batch
from .batch import Outputs as Outputs
from .learner import Learner as Learner
from .method import Method as Method
from .settings import AgentConfig as AgentConfig
