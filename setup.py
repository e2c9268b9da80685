"""What `pyproject.toml` cannot say: the wheel's layout."""

from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup
from setuptools.command.build_py import build_py

START_UP = "import lzero_mhwa.zoo_finder; lzero_mhwa.zoo_finder.install()\n"


class BuildBesideLightZero(build_py):
    """LightZero owns `zoo`. Our `__init__.py` files would overwrite and later delete its own."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        modules = super().find_package_modules(package, package_dir)
        in_zoo = package.partition(".")[0] == "zoo"
        return [module for module in modules if not (in_zoo and module[1] == "__init__")]

    def run(self) -> None:
        super().run()
        # An editable wheel is assembled in the install folder, and any other in the build folder.
        installed = (
            self.get_finalized_command("install").install_lib if self.editable_mode else None
        )
        Path(installed or self.build_lib, "lzero_mhwa_zoo.pth").write_text(START_UP)


setup(
    packages=[
        *find_packages(include=["lzero_mhwa", "lzero_mhwa.*"]),
        *find_namespace_packages(include=["zoo.*.config"]),
        "lzero_mhwa.configs",
    ],
    package_dir={"lzero_mhwa.configs": "configs"},
    package_data={
        "lzero_mhwa": ["py.typed"],
        "lzero_mhwa.analysis": ["templates/*.html"],
        "lzero_mhwa.configs": ["*.csv", "*/*.yaml"],
    },
    cmdclass={"build_py": BuildBesideLightZero},
)
