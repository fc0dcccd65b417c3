"""Child processes that users' code runs in, and their limits."""

from .deadline import OutOfTime, time_limited
from .errors import OutOfMemory, OverLimit, Raised, WorkerCrash, is_device_error
from .gpus import claim_gpu, cuda_is_started, keep_cuda_unstarted, query_gpus
from .worker import Start, Worker, in_a_worker
