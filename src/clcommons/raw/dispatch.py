"""The order of the dispatch table that every driver's objects begin with (`cl_khr_icd`)."""

# The slots that each version appended, without their "cl". A dash is an extension's slot.
_SLOTS = {
    (1, 0): """
        GetPlatformIDs GetPlatformInfo GetDeviceIDs GetDeviceInfo CreateContext
        CreateContextFromType RetainContext ReleaseContext GetContextInfo CreateCommandQueue
        RetainCommandQueue ReleaseCommandQueue GetCommandQueueInfo SetCommandQueueProperty
        CreateBuffer CreateImage2D CreateImage3D RetainMemObject ReleaseMemObject
        GetSupportedImageFormats GetMemObjectInfo GetImageInfo CreateSampler RetainSampler
        ReleaseSampler GetSamplerInfo CreateProgramWithSource CreateProgramWithBinary
        RetainProgram ReleaseProgram BuildProgram UnloadCompiler GetProgramInfo
        GetProgramBuildInfo CreateKernel CreateKernelsInProgram RetainKernel ReleaseKernel
        SetKernelArg GetKernelInfo GetKernelWorkGroupInfo WaitForEvents GetEventInfo RetainEvent
        ReleaseEvent GetEventProfilingInfo Flush Finish EnqueueReadBuffer EnqueueWriteBuffer
        EnqueueCopyBuffer EnqueueReadImage EnqueueWriteImage EnqueueCopyImage
        EnqueueCopyImageToBuffer EnqueueCopyBufferToImage EnqueueMapBuffer EnqueueMapImage
        EnqueueUnmapMemObject EnqueueNDRangeKernel EnqueueTask EnqueueNativeKernel EnqueueMarker
        EnqueueWaitForEvents EnqueueBarrier GetExtensionFunctionAddress - - - - - - - - - - - -
        - - -
    """,
    (1, 1): """
        SetEventCallback CreateSubBuffer SetMemObjectDestructorCallback CreateUserEvent
        SetUserEventStatus EnqueueReadBufferRect EnqueueWriteBufferRect EnqueueCopyBufferRect -
        - - -
    """,
    (1, 2): """
        CreateSubDevices RetainDevice ReleaseDevice CreateImage CreateProgramWithBuiltInKernels
        CompileProgram LinkProgram UnloadPlatformCompiler GetKernelArgInfo EnqueueFillBuffer
        EnqueueFillImage EnqueueMigrateMemObjects EnqueueMarkerWithWaitList
        EnqueueBarrierWithWaitList GetExtensionFunctionAddressForPlatform - - - - - - - - - - -
        - - - -
    """,
    (2, 0): """
        CreateCommandQueueWithProperties CreatePipe GetPipeInfo SVMAlloc SVMFree EnqueueSVMFree
        EnqueueSVMMemcpy EnqueueSVMMemFill EnqueueSVMMap EnqueueSVMUnmap
        CreateSamplerWithProperties SetKernelArgSVMPointer SetKernelExecInfo -
    """,
    (2, 1): """
        CloneKernel CreateProgramWithIL EnqueueSVMMigrateMem GetDeviceAndHostTimer GetHostTimer
        GetKernelSubGroupInfo SetDefaultDeviceCommandQueue
    """,
    (2, 2): """
        SetProgramReleaseCallback SetProgramSpecializationConstant
    """,
    (3, 0): """
        CreateBufferWithProperties CreateImageWithProperties SetContextDestructorCallback
    """,
}


def slots(version: tuple[int, int] = (3, 0)) -> dict[str, int]:
    """The index of each core command in the table of a driver of `version`."""
    names = " ".join(added for since, added in _SLOTS.items() if since <= version).split()
    return {f"cl{name}": index for index, name in enumerate(names) if name != "-"}
