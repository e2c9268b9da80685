"""Makes LightZero's `zoo` package and our scripts one package, wherever each is installed.

If either is an editable clone they lie in different folders, and the first that Python finds would
hide the other, even from programs that never import us. So `lzero_mhwa_zoo.pth` installs this
finder when Python starts. It imports next to nothing.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class ZooFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "zoo":
            return None
        from importlib.util import find_spec

        lightzero = find_spec("lzero")
        modules = [__file__, lightzero.origin] if lightzero and lightzero.origin else [__file__]
        roots = (os.path.dirname(os.path.dirname(module)) for module in modules)
        folders = [os.path.join(root, *name.split(".")) for root in roots]
        folders = [folder for folder in folders if os.path.isdir(folder)]
        spec = PathFinder.find_spec(name, path)
        if not folders or (spec and spec.submodule_search_locations is None):
            return None
        spec = spec or ModuleSpec(name, None, is_package=True)
        found = spec.submodule_search_locations or ()
        spec.submodule_search_locations = list(dict.fromkeys([*found, *folders]))
        return spec


def install() -> None:
    if ZooFinder not in sys.meta_path:
        sys.meta_path.insert(0, ZooFinder)
