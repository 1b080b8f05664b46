"""Installs the stand-in in each Python process, once that imports torch."""

import importlib.machinery
import sys


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def and_install(module):
            execute(module)
            import pretended_tensors

            pretended_tensors.install()

        spec.loader.exec_module = and_install
        return spec


sys.meta_path.insert(0, AfterTorch())
