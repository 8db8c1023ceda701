"""Adds the start-up hook's .pth file to wheels and editable installs. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is packed from the install folder, a regular one from the build folder.
        folder = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        hook = "import fairseq_ext_startup; fairseq_ext_startup.install()\n"
        Path(folder, "fairseq_ext_startup.pth").write_text(hook)


setup(cmdclass={"build_py": BuildWithStartupHook})
