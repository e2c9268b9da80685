# LightZero installs a package of this name. In a checkout this file merges the two; wheels omit it.
from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
