"""Numba's compiler, less the work that kernels do not need. All of this uses Numba's internals.

Numba optimises each subroutine and makes machine code of it, then links it into its caller and
does both again. Here only kernels become machine code, and only callers optimise what is `inlined`.
"""

from types import CodeType
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, typed_passes, untyped_passes


class _KernelLibrary(codegen.JITCodeLibrary):
    """Without Numba's two early rounds, which remove reference counting; kernels have none."""

    def _optimize_functions(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks Python's arguments, but is long.
            for function in module.functions:
                if not function.is_declaration:
                    function.add_function_attribute("noinline")
                    function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        # Unless `a if c else b` becomes a select first, LLVM sinks the loads of `a` and `b` into
        # the branches, and then cannot vectorise the loop.
        selects = binding.create_new_module_pass_manager()
        selects.add_sroa_pass()
        selects.add_simplify_cfg_pass()
        selects.run(self._final_module, self._codegen._pass_builder())
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """Cache only the names from the bitcode. It is slow to load, and only for linking."""
        names = (each.name for each in self.get_defined_functions())
        stubs = "".join(f'define void @"{name}"() {{ ret void }}' for name in names)
        bitcode = binding.parse_assembly(stubs).as_bitcode()
        return self.name, "object", (self._get_compiled_object(), bitcode)


class _SubroutineLibrary(_KernelLibrary):
    """Makes no machine code. Its loops are vectorised here, as some would not be in a caller."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlinedLibrary(_SubroutineLibrary):
    def _optimize_final_module(self) -> None:
        pass


def _stand_in(*_: Any) -> Any:
    """Numba knows a subroutine by its entry point: a built-in function that it never calls."""
    return [].clear


class Compiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        state, library = self.state, _KernelLibrary
        if state.flags.no_cpython_wrapper:
            library = _InlinedLibrary if state.flags.forceinline else _SubroutineLibrary
            state.targetctx = state.targetctx.subtarget(get_executable=_stand_in)
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()

        idle: list[type] = [typed_passes.NopythonRewrites]  # For array expressions, which allocate
        if not any(isinstance(each, CodeType) for each in state.func_id.code.co_consts):
            idle.append(untyped_passes.InlineClosureLikes)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in idle]
        pipeline.finalize()
        return [pipeline]
