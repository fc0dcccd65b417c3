"""Child processes that kernels run in, and their limits."""

from .gpus import claim_gpu, cuda_is_started, keep_cuda_unstarted, query_gpus
from .spawning import SpawnedWorker
from .template import Died
from .worker import InProcess, OverLimit, Raised, Worker, WorkerType
