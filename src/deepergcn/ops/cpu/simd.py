"""A SIMD vector type for Numba, which LLVM maps to whatever registers the processor has.

Numba's auto-vectoriser cannot keep a node's accumulators in registers across its edges, and leaves
short or odd widths to scalar code. A vector here is a block of neighbouring columns of a row; loads
and stores stop at the row's end.

Numba's disk cache notices edits only to a kernel's own file: clear `__pycache__` after editing this one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

# Two registers on x86: enough to hide latency, and few enough that a kernel's vectors all stay in registers.
VECTOR_BYTES = 128 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 64

# In annotations: a value that exists only inside compiled code.
type Vector = Any

# Reference counts cost atomic operations in inner loops; code without them cannot allocate.
inline = njit(_nrt=False, forceinline=True, error_model="numpy")

_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @classmethod
    def from_dtype(cls, dtype: types.Type) -> VectorType:
        return cls(dtype, VECTOR_BYTES * 8 // dtype.bitwidth)

    @property
    def mask(self) -> VectorType:
        return VectorType(types.boolean, self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: VectorType) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, value_type.lanes))


def _emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: types.Type, target: VectorType
) -> Any:
    if isinstance(value_type, VectorType):
        return value
    return _emit_splat(builder, context.cast(builder, value, value_type, target.dtype), target.lanes)


def _emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _get_intrinsic_suffix(value_type: VectorType) -> str:
    return f"v{value_type.lanes}f{value_type.dtype.bitwidth}"


def _define_operator(
    operators: list[Callable[..., Any]], emit: Callable[..., Any], compares: bool = False
) -> None:
    """Give vectors a binary operator; a scalar operand takes the vector's precision."""

    @intrinsic
    def apply_operator(_: Any, a: Any, b: Any) -> Any:
        value_type = a if isinstance(a, VectorType) else b

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return emit(builder, *(_emit_broadcast(context, builder, *pair, value_type) for pair in pairs))

        return (value_type.mask if compares else value_type)(a, b), codegen

    def select_overload(a: Any, b: Any) -> Any:
        if isinstance(a, VectorType) or isinstance(b, VectorType):
            return lambda a, b: apply_operator(a, b)
        return None

    select_overload.__annotations__ = {}  # Numba compares this signature with the lambda's.
    for each in operators:
        overload(each, jit_options={"forceinline": True})(select_overload)


# "contract" allows fused multiply-add and nothing else, so NaN and infinity keep their meaning.
_define_operator([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_operator([operator.sub], lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_operator([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_operator([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_define_operator([operator.lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define_operator([operator.gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define_operator([operator.eq], lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    value_type = a if isinstance(a, VectorType) else b

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(
            args[0], *(_emit_broadcast(context, builder, *pair, value_type) for pair in pairs)
        )

    return value_type(mask, a, b), codegen


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """A vector of the array's precision with `value` in every lane."""
    value_type = VectorType.from_dtype(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(context, builder, args[1], signature.args[1], value_type)

    return value_type(array, value), codegen


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = context.get_constant(vector.dtype, -0.0)
        call = _emit_call(
            builder, f"llvm.vector.reduce.fadd.{_get_intrinsic_suffix(vector)}", zero.type, zero, args[0]
        )
        call.fastmath.add("reassoc")
        return call

    return vector.dtype(vector), codegen


@intrinsic
def count_lanes(_: Any, array: Any) -> Any:
    """A constant, unlike `array.itemsize`: a range with a variable step costs a division."""
    count = VectorType.from_dtype(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load_element(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index. A matrix takes a pair."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = cgutils.unpack_tuple(builder, args[1]) if array.ndim > 1 else [args[1]]
        value_types = list(index) if array.ndim > 1 else [index]
        indices = [
            context.cast(builder, *pair, types.intp) for pair in zip(indices, value_types, strict=True)
        ]
        data = context.make_array(array)(context, builder, args[0])
        return builder.load(cgutils.get_item_pointer(context, builder, array, data, indices))

    return array.dtype(array, index), codegen


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The address of `array[row, column]`, and how many columns the row has from there on."""
    value_type = VectorType.from_dtype(signature.args[0].dtype)
    array = context.make_array(signature.args[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    remaining = builder.trunc(builder.sub(width, column), _INT32)
    return builder.bitcast(address, context.get_value_type(value_type).as_pointer()), remaining


def _emit_lane_mask(builder: Any, count: Any, lanes: int) -> Any:
    counts = _emit_splat(builder, count, lanes)
    return builder.icmp_signed("<", ir.Constant(counts.type, list(range(lanes))), counts)


def _is_matrix(array: Any) -> bool:
    return array.ndim == 2 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column:column + lanes]`, with zeros past the row's end."""
    value_type = VectorType.from_dtype(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, remaining = _emit_address(context, builder, signature, args)
        lane_mask = _emit_lane_mask(builder, remaining, value_type.lanes)
        zeros = ir.Constant(context.get_value_type(value_type), None)
        name = f"llvm.masked.load.{_get_intrinsic_suffix(value_type)}.p0"
        return _emit_call(builder, name, zeros.type, address, _INT32(1), lane_mask, zeros)

    return (value_type(array, row, column), codegen) if _is_matrix(array) else None


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """The inverse of `load`: lanes past the row's end are dropped."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, remaining = _emit_address(context, builder, signature, args)
        # Without AVX-512, a masked store costs as much as twenty plain ones on AMD's processors.
        fits = builder.icmp_signed(">=", remaining, _INT32(vector.lanes))
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                builder.store(args[3], address, align=1)
            with partial:
                name = f"llvm.masked.store.{_get_intrinsic_suffix(vector)}.p0"
                lane_mask = _emit_lane_mask(builder, remaining, vector.lanes)
                _emit_call(builder, name, ir.VoidType(), args[3], address, _INT32(1), lane_mask)

    return (types.void(array, row, column, vector), codegen) if _is_matrix(array) else None


@intrinsic
def load_padded(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`load` for an array whose width is a whole number of vectors."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, args)[0], align=1)

    return (VectorType.from_dtype(array.dtype)(array, row, column), codegen) if _is_matrix(array) else None


@intrinsic
def store_padded(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """`store` for an array whose width is a whole number of vectors."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _emit_address(context, builder, signature, args)[0], align=1)

    return (types.void(array, row, column, vector), codegen) if _is_matrix(array) else None


@inline
def add_padded(array: Any, row: int, column: int, vector: Vector) -> None:
    store_padded(array, row, column, load_padded(array, row, column) + vector)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch what `load` would read."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_emit_address(context, builder, signature, args)[0], cgutils.voidptr_t)
        for offset in range(0, VECTOR_BYTES, 64):
            line = builder.gep(start, [_INT32(offset)])
            _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, row, column), codegen


@intrinsic
def map_bits(_: Any, vector: Any, operation: Any, operand: Any) -> Any:
    """Apply an LLVM integer instruction, named by a literal, to the lanes' bit patterns."""
    if not isinstance(operation, types.StringLiteral):
        return None
    integers = VectorType(types.Integer.from_bitwidth(vector.dtype.bitwidth), vector.lanes)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = context.get_value_type(integers)
        other = builder.bitcast(_emit_broadcast(context, builder, args[2], signature.args[2], integers), bits)
        result = getattr(builder, operation.literal_value)(builder.bitcast(args[0], bits), other)
        return builder.bitcast(result, args[0].type)

    return vector(vector, operation, operand), codegen
