"""A stand-in CUDA device on the CPU. Call `install` in a fresh process, before importing fairseq.

Tensors really say `cuda:0`, so torch applies CUDA's autocast policy and fairseq takes its GPU
branches (move_to_cuda, FP16Optimizer, GradScaler). The values live in CPU tensors. Mixed-device
operations are refused by CUDA's rules, host syncs are counted by source line, and CUDA graphs
are recorded without effect and then replayed. It has no kernels, streams, cuDNN, NCCL or memory
limit, and needs a CUDA build of torch (PyPI's on Linux).
"""

import atexit
import collections
import contextlib
import ctypes
import os
import sys
import types
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

WANTED = bool(os.environ.get("FSIC_STAND_IN"))
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
SYNCS = collections.Counter()
STATE = types.SimpleNamespace(capture=None, sync_mode="default")
_WAITS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "bincount",
    "equal",
    "_unique2",
    "unique_dim",
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def tree_map(change, value):
    """As torch's, which would take most of the tests' time."""
    if isinstance(value, list | tuple):
        parts = [tree_map(change, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, dict):
        return {name: tree_map(change, part) for name, part in value.items()}
    return change(value)


def tree_leaves(value):
    leaves = []
    tree_map(leaves.append, value)
    return leaves


def _sync(why):
    frame = sys._getframe(1)
    while frame and "fairseq" not in frame.f_code.co_filename:
        frame = frame.f_back
    where = (
        f"{'/'.join(frame.f_code.co_filename.split('/')[-2:])}:{frame.f_lineno}" if frame else "?"
    )
    if STATE.capture is not None or STATE.sync_mode == "error":
        raise RuntimeError(f"called a synchronizing CUDA operation ({why}) at {where}")
    SYNCS[where, why] += 1


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=CUDA
        )
        self.host = host
        return self

    def __repr__(self):
        return f"OnGpu({self.host!r})"

    def __format__(self, spec):
        return format(self.item(), spec) if self.dim() == 0 else repr(self)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _host(value):
    return value.host if isinstance(value, OnGpu) else value


def _kernel(func, args, kwargs):
    """The CPU's kernel, with the ways in which CUDA's differ."""
    name = func.overloadpacket.__name__
    if name in ("_softmax", "_log_softmax") and args[2]:  # half_to_float
        return func(args[0].float(), args[1], False)
    if name in ("_softmax_backward_data", "_log_softmax_backward_data") and not kwargs:
        return func(*args[:3], args[0].dtype).to(args[3])
    scales = name in ("mul", "mul_") and torch.is_tensor(args[1]) and not args[1].dim()
    if scales and args[0].dim() and args[0].dtype in (torch.float16, torch.bfloat16):
        return func(args[0], args[1].to(args[0].dtype))  # a 0-d operand is rounded first
    return func(*args, **kwargs)


def _run(func, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    target, name = kwargs.get("device"), func.overloadpacket.__name__
    on_gpu = any(isinstance(t, OnGpu) for t in tensors)
    if not on_gpu and (target is None or target.type != "cuda"):
        return func(*args, **kwargs)
    on_cpu = [t for t in tensors if not isinstance(t, OnGpu)]
    result_on_gpu = on_gpu if target is None else target.type == "cuda"
    if name in ("_to_copy", "to", "copy_"):
        if name == "copy_":
            result_on_gpu = isinstance(args[0], OnGpu)
        source = args[1] if name == "copy_" else args[0]
        if isinstance(source, OnGpu) != result_on_gpu and not kwargs.get("non_blocking"):
            _sync("to device" if result_on_gpu else "to host")
    elif name in _INDEXING:
        if not isinstance(args[0], OnGpu):
            raise RuntimeError("indices should be on the same device as the indexed tensor (cpu)")
        if name != "index" and not isinstance(args[2], OnGpu) and args[2].dim():
            raise RuntimeError(f"Expected all tensors to be on the same device ({func})")
        if any(
            i is not None and (i.dtype == torch.bool or not isinstance(i, OnGpu)) for i in args[1]
        ):
            _sync("mask or host index")
    elif on_gpu and on_cpu:  # only 0-d CPU tensors may join, as inputs of pointwise operations
        scalars_ok = torch.Tag.pointwise in func.tags or name.startswith(
            ("fill", "masked_fill", "_foreach", "_fused")
        )
        written = func._schema.is_mutable and args[0] is on_cpu[0]
        if written or not scalars_ok or any(t.dim() for t in on_cpu):
            raise RuntimeError(f"Expected all tensors to be on the same device ({func})")
    if name in _WAITS or (name == "repeat_interleave" and "output_size" not in kwargs):
        _sync(name)
    if (generator := kwargs.get("generator")) is not None and generator.device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")

    host_args, host_kwargs = tree_map(_host, (args, kwargs))
    if target is not None:
        host_kwargs["device"] = CPU
    if STATE.capture is not None and func._schema.is_mutable:
        out = host_args[0]  # a capture runs nothing
    else:
        out = _kernel(func, host_args, host_kwargs)
    if STATE.capture is not None and not func.is_view:
        STATE.capture.append((func, host_args, host_kwargs, out))
    if not result_on_gpu and name != "copy_":
        return out.clone() if name == "to" else out
    given = {id(_host(t)): t for t in tensors} if func._schema.is_mutable else {}

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if (own := given.get(id(value))) is None:
            if func.is_view and not args[0].is_inference():
                with torch.inference_mode(False):
                    return OnGpu(value)
            return OnGpu(value)
        if isinstance(own, OnGpu) and (own.shape, own.stride()) != (value.shape, value.stride()):
            with torch._C._DisableTorchDispatch(), torch.utils._mode_utils.no_dispatch():
                keys = torch._C._meta_in_tls_dispatch_include()
                torch._C._set_meta_in_tls_dispatch_include(True)
                try:
                    own.as_strided_(value.shape, value.stride(), value.storage_offset())
                finally:
                    torch._C._set_meta_in_tls_dispatch_include(keys)
        return own

    return tree_map(wrap, out)


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Graph:
    def capture_begin(self, *args, **kwargs):
        STATE.capture = self.steps = []

    def capture_end(self):
        STATE.capture = None

    def replay(self):
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            for func, args, kwargs, out in self.steps:
                new = _kernel(func, args, kwargs)
                if not func._schema.is_mutable:
                    for old, value in zip(tree_leaves(out), tree_leaves(new), strict=True):
                        if old is not None:
                            old.copy_(value)


def _answer_for_the_driver():
    """Autograd asks CUDAHooks::hasPrimaryContext, the fifth virtual method, before a backward."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    hooks = library._ZN2at6detail12getCUDAHooksEv
    hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    table = (ctypes.c_void_p * 128).from_buffer_copy(ctypes.string_at(hooks()[0] - 16, 1024))
    yes = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda self, index: True)
    table[2 + 4] = ctypes.cast(yes, ctypes.c_void_p)
    hooks()[0] = ctypes.addressof(table) + 16
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((table, yes)))  # torch uses them after Python ends


def install():
    import torch._dynamo  # Adam imports it, and it must see the real torch.cuda

    cuda, nothing = torch.cuda, lambda *a, **k: None
    cuda.get_device_name = lambda *a: "stand-in"
    stream = types.SimpleNamespace(wait_stream=nothing)
    card = types.SimpleNamespace(name="stand-in", major=9, minor=0, total_memory=2**36)
    idle = "_lazy_init set_device empty_cache manual_seed manual_seed_all reset_peak_memory_stats"
    for name in (*idle.split(), "synchronize", "graph_pool_handle"):
        setattr(cuda, name, lambda *a, **k: None)  # dynamo wants distinct functions
    cuda.is_available, cuda.is_bf16_supported = lambda: True, lambda *a, **k: True
    cuda.device_count, cuda.current_device = lambda: 1, lambda: 0
    cuda.max_memory_allocated = lambda *a: 0
    cuda.get_rng_state, cuda.set_rng_state = lambda *a: None, lambda *a: None
    cuda.get_device_properties, cuda.get_device_capability = lambda *a: card, lambda *a: (9, 0)
    cuda.is_current_stream_capturing = lambda: STATE.capture is not None
    cuda.Stream = type("Stream", (), {"wait_stream": nothing})
    cuda.current_stream = lambda *a: stream
    cuda.stream, cuda.CUDAGraph = lambda s: contextlib.nullcontext(), _Graph
    cuda.set_sync_debug_mode = lambda mode: setattr(STATE, "sync_mode", mode)
    torch.accelerator.is_available = lambda: False  # no pinned memory
    for backend in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    _answer_for_the_driver()
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    atexit.register(_Mode().__enter__().__exit__, None, None, None)
