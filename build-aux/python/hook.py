"""Builds the library for a wheel, and configure for an sdist.  The checkout is left as it is.

SEQMIX_CONFIGURE_FLAGS adds to configure's arguments, such as --without-opencl.
"""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.sdist import SdistBuilder

ONLY_THE_LIBRARY = ["--disable-static", "--without-fortran", "--without-mpi"]


def files_in(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("to use a built tree, set PYTHONPATH and SEQMIX_LIBRARY instead")
        self.scratch = tempfile.TemporaryDirectory(prefix="seqmix-")
        source = Path(self.scratch.name) / "source"
        generated = self.prepare(source)
        if self.target_name == "sdist":
            added = {path: path.relative_to(source) for path in generated}
        else:
            added = self.build_library(source)
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp310-abi3-{platform}")
        build_data["force_include"].update({str(path): str(name) for path, name in added.items()})

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def prepare(self, source: Path) -> set[Path]:
        """Copies the sources, and returns what autoreconf added to them."""
        if (Path(self.root) / "PKG-INFO").exists():
            shutil.copytree(self.root, source)
            # Unpacking may have put the dates out of order, and make would then want Automake.
            for path in files_in(source):
                os.utime(path, (1e9, 1e9))
            return set()
        for file in SdistBuilder(self.root).recurse_selected_project_files():
            (source / file.relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.path, source / file.relative_path)
        before = files_in(source)
        subprocess.run(["autoreconf", "--install"], cwd=source, check=True)
        shutil.rmtree(source / "autom4te.cache")
        return files_in(source) - before

    def build_library(self, source: Path) -> dict[Path, Path]:
        flags = shlex.split(os.environ.get("SEQMIX_CONFIGURE_FLAGS", ""))
        environment = {"CFLAGS": "-O2", "MAKEFLAGS": f"-j{os.cpu_count()}", **os.environ}
        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").exists():
            raise RuntimeError(f"{headers} lacks Python.h; install Python's headers (python3-dev)")
        flags = [f"PYTHON_CFLAGS=-I{shlex.quote(str(headers))}", "PYTHON_LIBS= ", *flags]
        staged = source.parent / "staged"
        for command in (
            ["./configure", "--libdir=/lib", *ONLY_THE_LIBRARY, *flags],
            ["make", "lib/_calls.la"],
            ["make", "install-libLTLIBRARIES", "install-pluginLTLIBRARIES", f"DESTDIR={staged}"],
        ):
            subprocess.run(command, cwd=source, env=environment, check=True)
        built = [staged / "lib" / "libseqmix.so", *staged.glob("lib/seqmix-*/*.so")]
        files = {path.resolve(): "seqmix" / path.relative_to(staged) for path in built}
        return files | {source / "lib/.libs/_calls.so": Path("seqmix/torch/_calls.abi3.so")}
