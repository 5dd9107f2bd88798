"""The recipe for Spack 1.0 and later.  The manual's chapter Installing shows its use."""

import os

from spack.package import conflicts, depends_on, license, variant, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Seqmix(AutotoolsPackage, CudaPackage):  # type: ignore[misc]
    """Recurrent sequence mixers for CPUs and GPUs, from C and Fortran."""

    # Spack wants a URL even for a tarball that the user brings.
    url = f"file://{os.getcwd()}/seqmix-0.2.0.tar.gz"
    manual_download = True

    license("Apache-2.0")

    version("0.2.0")

    variant("fortran", default=True, description="Build the Fortran module")
    variant("mpi", default=False, description="Build the library for MPI")
    variant("opencl", default=False, description="Build the OpenCL plugin")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("autoconf@2.69:", type="build")
    depends_on("automake@1.15:", type="build")
    depends_on("libtool", type="build")
    depends_on("m4", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("json-c")
    depends_on("openblas~ilp64 symbol_suffix=none")
    depends_on("mpi@3:", when="+mpi")
    depends_on("cuda@11.8:", when="+cuda")
    depends_on("opencl@1.2:", when="+opencl")
    depends_on("clblast@1.5.3:", when="+opencl")

    conflicts("cuda_arch=none", when="+cuda", msg="name the GPUs, as in cuda_arch=90a")

    # Quoted, since Spack runs on Python 3.6.
    def configure_args(self) -> "list[str]":
        spec = self.spec
        args = [
            f"CBLAS_CFLAGS={spec['openblas'].headers.cpp_flags}",
            f"CBLAS_LIBS={spec['openblas'].libs.ld_flags}",
            *self.with_or_without("cuda", activation_value="prefix"),
            *self.with_or_without("fortran"),
            *self.with_or_without("mpi"),
            *self.with_or_without("opencl"),
        ]
        if spec.satisfies("+cuda"):
            args.append("--with-cuda-arch=" + ",".join(spec.variants["cuda_arch"].value))
        if spec.satisfies("+mpi"):
            args.append(f"MPICC={spec['mpi'].mpicc}")
        if spec.satisfies("+mpi+fortran"):
            args.append(f"MPIFC={spec['mpi'].mpifc}")
        return args
