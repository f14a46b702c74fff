"""What pyproject.toml cannot say: `properties/` travels inside the package, and a start-up hook beside it."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HOOK = "_recbole_mm_autoload"


class BuildWithHook(build_py):
    """Adds the .pth file through which RecBole finds our models with no import line."""

    def run(self) -> None:
        self.force = True  # a file with an old date must still replace its copy from an earlier build
        super().run()
        # An editable wheel is packed from the install folder, not from the build folder.
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.mkpath(root)
        self.copy_file("recbole_mm/plugin/autoload.py", str(Path(root, f"{HOOK}.py")))
        Path(root, "recbole_mm.pth").write_text(f"import {HOOK}; {HOOK}.install()\n")


SETTINGS = [
    "recbole_mm.properties",
    *(f"recbole_mm.properties.{part}" for part in ("model", "dataset", "hyper", "experiment")),
]

setup(
    packages=find_packages(include=["recbole_mm*", "dataset_converters*"]) + SETTINGS,
    package_dir={"recbole_mm.properties": "properties"},
    package_data={"": ["*.yaml", "*.hyper", "*.html", "*.css", "*.js", "py.typed"]},
    cmdclass={"build_py": BuildWithHook},
)
