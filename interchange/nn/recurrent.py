"""Recurrent layers, each as ONNX's fused operator, and their single steps."""

from typing import Any, ClassVar

from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.init import for_inputs
from interchange.nn.module import Module
from interchange.ops.arguments import choice, positive
from interchange.recurrent import torch_rnn

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]


class _Gated(Module):
    _gates: ClassVar[int]
    nonlinearity = "tanh"

    def _draw(self, suffix: str, inputs: int, outputs: int) -> None:
        size = positive(self.hidden_size, "hidden_size")
        columns = {"weight_ih": [inputs], "weight_hh": [outputs], "bias_ih": [], "bias_hh": []}
        for name, rest in columns.items():
            drawn = for_inputs(size, self._gates * size, *rest) if rest or self.bias else None
            self.register_parameter(name + suffix, drawn)


class _Stack(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise BuildError(f"proj_size={proj_size} needs an LSTM with a larger hidden_size.")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.bias = positive(num_layers, "num_layers"), bias
        self.batch_first, self.dropout = batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        outputs, directions = proj_size or hidden_size, ["", "_reverse"][: 1 + bidirectional]
        for layer in range(num_layers):
            for suffix in (f"_l{layer}{direction}" for direction in directions):
                self._draw(suffix, outputs * len(directions) if layer else input_size, outputs)
                if proj_size:
                    projection = for_inputs(hidden_size, outputs, hidden_size)
                    self.register_parameter(f"weight_hr{suffix}", projection)
        self.to(device, dtype)

    def forward(
        self, input: Operand, hx: Any = None, *, lengths: Operand | None = None
    ) -> tuple[Value, Any]:
        """The output and the last state. `lengths` does the work of a packed sequence."""
        return torch_rnn(
            input,
            {key: x for key, x in self._state().items() if key.startswith(("weight_", "bias_"))},
            lengths=lengths,
            state=hx,
            batch_first=self.batch_first,
            nonlinearity=self.nonlinearity,
            dropout=self.dropout if self.training else 0.0,
        )

    def flatten_parameters(self) -> None:
        """Does nothing: it is for cuDNN's memory layout."""


class LSTM(_Stack):
    """Long short-term memory layers. A call gives `(output, (h_n, c_n))`."""

    _gates = 4


class GRU(_Stack):
    """Gated recurrent units. A call gives `(output, h_n)`."""

    _gates = 3


class RNN(_Stack):
    """Elman's recurrent layers, with `tanh` or `relu`. A call gives `(output, h_n)`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *settings: Any,
        **named: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *settings, **named)
        self.nonlinearity = choice(nonlinearity, "nonlinearity", ("tanh", "relu"))


class _Cell(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._draw("", input_size, hidden_size)
        self.to(device, dtype)

    def _sums(self, input: Operand, hx: Operand | None) -> tuple[Value, Value, Value]:
        """What the input and the state add to the gates, and the state."""
        x = as_value(input)
        h = (
            ops.zeros(*x.size()[:-1], self.hidden_size, dtype=x.dtype)
            if hx is None
            else as_value(hx)
        )
        return x.linear(self.weight_ih, self.bias_ih), h.linear(self.weight_hh, self.bias_hh), h


class LSTMCell(_Cell):
    """One step of an LSTM, from `(h, c)` to the next."""

    _gates = 4

    def forward(
        self, input: Operand, hx: tuple[Operand, Operand] | None = None
    ) -> tuple[Value, Value]:
        h, c = (None, 0.0) if hx is None else hx
        of_input, of_state, _ = self._sums(input, h)
        i, f, g, o = (of_input + of_state).chunk(4, -1)
        cell = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell


class GRUCell(_Cell):
    """One step of a GRU."""

    _gates = 3

    def forward(self, input: Operand, hx: Operand | None = None) -> Value:
        *sums, h = self._sums(input, hx)
        (xr, xz, xn), (hr, hz, hn) = (each.chunk(3, -1) for each in sums)
        new = (xn + (xr + hr).sigmoid() * hn).tanh()
        return new + (xz + hz).sigmoid() * (h - new)


class RNNCell(_Cell):
    """One step of an RNN."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = choice(nonlinearity, "nonlinearity", ("tanh", "relu"))

    def forward(self, input: Operand, hx: Operand | None = None) -> Value:
        of_input, of_state, _ = self._sums(input, hx)
        total = of_input + of_state
        return total.tanh() if self.nonlinearity == "tanh" else total.relu()
