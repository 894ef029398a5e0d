// The resource report of -v, and the warnings about resources, in ptxas's words.
#pragma once

#include "cubin/description.h"
#include "driver/kernel.h"
#include "driver/log.h"
#include "ptx/body.h"

namespace ptxng::driver {

void warnAboutDoubles(const ptx::Body& body, Diagnostics& diagnostics);
/// From sm_90 on a kernel cannot wait for the kernels that it launches.
void refuseDeviceSynchronize(const ptx::Module& module, const ptx::Body& body, Diagnostics& diagnostics);
void warnAboutResources(const CompiledKernel& kernel, const Options& options, Log& log);
void reportModule(const cubin::ModuleData& data, Log& log);
void reportKernel(const CompiledKernel& kernel, const target::Target& target, Log& log);

}  // namespace ptxng::driver
