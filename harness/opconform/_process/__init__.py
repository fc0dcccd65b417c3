"""Child processes that kernels run in, and their limits."""

from .gpus import claim_gpu, query_gpus
from .template import Died
from .worker import InProcess, OverLimit, Raised, Worker
