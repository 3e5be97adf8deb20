"""Two small libraries that pose as NVIDIA's, which is enough for vLLM to settle its settings as it would on a GPU."""

import re
import subprocess

NVML = r"""
#include <stdlib.h>
#include <string.h>
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = index + 1; return 0; }
int nvmlDeviceGetName(void *GPU, char *name, unsigned size) { strncpy(name, "NVIDIA H100", size); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *GPU, int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int nvmlDeviceGetMemoryInfo(void *GPU, unsigned long long *bytes) {
    bytes[0] = bytes[1] = 81559ULL << 20; bytes[2] = 0; return 0;
}
"""
NO_DEVICE = 100


def build(folder, site_packages):
    """libcuda gets every function that the installed libraries ask of it, each of which finds no device."""
    libraries = [*site_packages.glob("vllm/**/*.so"), *site_packages.glob("torch/lib/*.so")]
    wanted = subprocess.run(["nm", "-D", "--undefined-only", *libraries], capture_output=True, text=True, check=True)
    names = {"cuInit", "cuDriverGetVersion", *re.findall(r" (cu[A-Z]\w+)$", wanted.stdout, re.M)}
    cuda = "".join(f"int {name}() {{ return {NO_DEVICE}; }}\n" for name in names)
    for name, source in (("libcuda.so.1", cuda), ("libnvidia-ml.so.1", NVML)):
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name], input=source, text=True, check=True
        )
