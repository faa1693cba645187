from .clone import Clone as Clone
from .ewc import EWC as EWC
from .ewc import OnlineEWC as OnlineEWC
from .multitask import Multitask as Multitask
from .scratch import Scratch as Scratch
