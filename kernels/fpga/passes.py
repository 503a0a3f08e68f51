"""A network's forward pass, backward pass and gradient, as instructions."""

from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.fpga.instructions import IDENTITY, RELU, TANH, Instruction, Matrix, Opcode, UnitMemory
from triga.kernels.fpga.layout import FeatureGrid, WeightLayout
from triga.kernels.networks import CnnShape


class NetworkPasses:
    """Allocates one network's activations and, if it `learns`, their gradients, and emits its passes."""

    def __init__(
        self,
        config: AgentConfig,
        layout: WeightLayout,
        name: str,
        memory: UnitMemory,
        learns: bool,
        outputs: Matrix | None = None,
        output_grads: Matrix | None = None,
    ) -> None:
        """The last layer uses `outputs` and `output_grads` if they are given."""
        self._layers = layout.layers[name]
        self._target_offset = layout.size
        self._cnn = config.cnn if name == FEATURES and isinstance(config.cnn, CnnShape) else None
        self.activation = TANH if name in config.networks and config.networks[name].activation == "tanh" else RELU

        def allocate(grid: FeatureGrid) -> Matrix:
            return memory.allocate_matrix(grid.vectors, grid.height * grid.width)

        def allocate_layers(last: Matrix | None) -> list[Matrix]:
            hidden = [allocate(layer.output_grid) for layer in self._layers[:-1]]
            return [*hidden, last or allocate(self._layers[-1].output_grid)]

        self._images = allocate(self._layers[0].input_grid) if self._cnn else Matrix()  # unpacked to floats
        self._activations = allocate_layers(outputs)
        self._deltas = allocate_layers(output_grads) if learns else [Matrix()]
        self.outputs, self.output_grads = self._activations[-1], self._deltas[-1]

    def forward(self, inputs: Matrix, use_target: bool = False) -> list[Instruction]:
        program = []
        if self._cnn:
            planes, height, width, _ = self._cnn.image
            image, blocks = FeatureGrid(height, width, planes), self._layers[0].input_grid
            program.append(Instruction(Opcode.UNPACK, inputs, self._images, input_grid=image, output_grid=blocks))
        for number, outputs in enumerate(self._activations):
            instruction = self._layer_instruction(Opcode.FORWARD, number, inputs)
            weights = instruction.weights + self._target_offset if use_target else instruction.weights
            is_linear = number == len(self._layers) - 1 and not self._cnn
            activation = IDENTITY if is_linear else self.activation
            program.append(instruction._replace(outputs=outputs, weights=weights, activation=activation))
        return program

    def backward(
        self, inputs: Matrix, input_grads: Matrix | None = None, activation: int = IDENTITY, accumulates: bool = False
    ) -> list[Instruction]:
        """With `input_grads`, the pass goes on to the inputs, back through the `activation` that produced them."""
        program = []
        for number in range(len(self._layers) - 1, 0, -1):
            instruction = self._layer_instruction(Opcode.BACKWARD, number, inputs)
            deltas = instruction.inputs._replace(start=self._deltas[number - 1].start)
            program.append(instruction._replace(input_grads=deltas, activation=self.activation))
        if input_grads:
            first = self._layer_instruction(Opcode.BACKWARD, 0, inputs)
            program.append(first._replace(input_grads=input_grads, activation=activation, accumulates=accumulates))
        return program

    def gradients(self, inputs: Matrix) -> list[Instruction]:
        return [self._layer_instruction(Opcode.GRADIENT, number, inputs) for number in range(len(self._layers))]

    def _layer_instruction(self, opcode: Opcode, number: int, inputs: Matrix) -> Instruction:
        layer = self._layers[number]
        if number > 0:  # a dense layer reads a whole grid as one row
            inputs = Matrix(self._activations[number - 1].start, layer.input_grid.vectors)
        elif self._cnn:
            inputs = self._images
        return Instruction(
            opcode,
            inputs,
            outputs=Matrix() if opcode == Opcode.FORWARD else self._deltas[number],
            input_grid=layer.input_grid,
            output_grid=layer.output_grid,
            window=layer.window,
            log2_stride=layer.stride.bit_length() - 1,
            weights=layer.first_row,
        )


class EncoderPasses:
    """The passes of the convolutional network in front of the dense ones. They are empty if the agent has none."""

    def __init__(self, config: AgentConfig, layout: WeightLayout, memory: UnitMemory, learns: bool) -> None:
        self._cnn = NetworkPasses(config, layout, FEATURES, memory, learns) if config.cnn else None

    def features(self, observations: Matrix) -> Matrix:
        return self._cnn.outputs if self._cnn else observations

    def forward(self, observations: Matrix, use_target: bool = False) -> list[Instruction]:
        return self._cnn.forward(observations, use_target) if self._cnn else []

    def backward(self, observations: Matrix, *heads: NetworkPasses) -> list[Instruction]:
        """Returns the backward pass through the `heads`, and then through the encoder."""
        cnn = self._cnn
        if not cnn:
            return [instruction for head in heads for instruction in head.backward(observations)]
        program = []
        for number, head in enumerate(heads):
            program += head.backward(cnn.outputs, cnn.output_grads, cnn.activation, accumulates=number > 0)
        return program + cnn.backward(observations)

    def gradients(self, observations: Matrix) -> list[Instruction]:
        return self._cnn.gradients(observations) if self._cnn else []
