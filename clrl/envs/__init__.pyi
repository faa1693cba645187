from .sequence import Sequence as Sequence
from .sequence import Task as Task
from .vec import make_vec as make_vec
