"""The partitioners of the delegates that run on phones alone. Each is slow to import."""

from typing import Any


def coreml() -> Any:
    import coremltools
    from executorch.backends.apple.coreml.compiler import CoreMLBackend
    from executorch.backends.apple.coreml.partition import CoreMLPartitioner

    # Core ML would compute in float16.
    specs = CoreMLBackend.generate_compile_specs(compute_precision=coremltools.precision.FLOAT32)
    return CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)


def vulkan() -> Any:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    return VulkanPartitioner({"require_dynamic_shapes": True})
