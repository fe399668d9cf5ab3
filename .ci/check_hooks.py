#!/usr/bin/env python3
"""Lists the entry points of cuda.h that may order work, touch memory or change a graph, and that have no hook.

usage: check_hooks.py LIBRARY [CUDA_H]

The header is by default the installed nvidia-cuda-runtime package's. A call that is new to it is listed until it gets a
hook or a place in HARMLESS.
"""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

HARMLESS = {
    "it only answers a question": r"""
        \w*Get(?!ProcAddress)\w* | Occupancy\w+ | \w+Enumerate\w+ | DeviceTotalMem | DeviceComputeCapability
        | DeviceCanAccessPeer | StreamIsCapturing | FuncIsLoaded | LogicalEndpointQuery | GraphDebugDotPrint | Logs\w+
    """,
    "it sets an option or a hint": r"""
        (Ctx|DevicePrimaryCtx|Func|Kernel|Pointer|MemPool|Device|Mem|Coredump|GraphicsResource|TensorMap)Set\w+
        | MemAdvise | CtxResetPersistingL2Cache | Ctx(En|Dis)ablePeerAccess | (Stream|GraphKernelNode)CopyAttributes
        | ParamSet\w+ | TexRefSet(?!Address(2D)?$)\w+ | SurfRefSetArray | FuncLoad | FlushGPUDirectRDMAWrites
        | (Device|Coredump)(Unr|Der|R)egister\w+
    """,
    "each event names the context that is current": r"Ctx(Create|Attach|PushCurrent|PopCurrent|FromGreenCtx)",
    "it makes, shares or ends an object whose uses are hooked": r"""
        (Event|MemPool|Link|TexRef|GraphConditionalHandle)Create | (Link|TexRef|TexObject|SurfObject)Destroy
        | (Import|Destroy)External\w+ | Mem(Pool)?Export\w+ | MemPoolImportFromShareableHandle
        | MemRetainAllocationHandle | Multicast(Create|AddDevice|Unbind) | GraphicsUnregisterResource
        | LogicalEndpoint(Id\w+|Create|AddDevice|Destroy|Unbind|Export|Import) | \w*UserObject\w*
        | DevSmResourceSplit\w* | DevResourceGenerateDesc
    """,
    "it fills in a structure that a launch then passes": r"TensorMap(Encode\w+|ReplaceAddress)",
    "the program's memory and work are as before once it has been restored": r"Checkpoint\w+",
}


def entry_points(header: str) -> set[str]:
    """The symbols that a program built against the header can call."""
    header = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    renames = re.findall(r"#define (cu\w+) +(?:__CUDA_API_(PT..)\()?(cu\w+)", header)
    current = {name: {symbol, f"{symbol}_{suffix.lower()}".rstrip("_")} for name, suffix, symbol in renames}
    declared = re.findall(r"CUresult\s+CUDAAPI\s+(cu\w+)\s*\(", header)
    # The header maps this name to a symbol that no driver has.
    return {symbol for name in declared for symbol in current.get(name, {name})} - {"cuGetProcAddress_v2_ptsz"}


def is_harmless(symbol: str) -> bool:
    call = symbol.removeprefix("cu").split("_")[0]
    return any(re.fullmatch(pattern, call, flags=re.VERBOSE) for pattern in HARMLESS.values())


def packaged_header() -> str:
    return next(str(file.locate()) for file in metadata.files("nvidia-cuda-runtime") or [] if file.name == "cuda.h")


def main(library: str, header: str = "") -> int:
    symbols = entry_points(Path(header or packaged_header()).read_text())
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", library], text=True)
    hooked = symbols & set(exported.split())
    missing = sorted(symbol for symbol in symbols - hooked if not is_harmless(symbol))
    print(*(f"no hook: {symbol}\n" for symbol in missing), sep="", end="")
    print(f"{len(hooked)} of {len(symbols)} entry points have a hook, and {len(missing)} more need one")
    return int(bool(missing) or not hooked)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
