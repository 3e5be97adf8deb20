"""The sizes, in bytes, of the tensors that one trainer holds during an update."""

from dataclasses import dataclass, replace

from tandem_rlvr.models.shapes import Shape

FLOAT32 = 4  # bytes; weights, gradients and AdamW's moments are kept so, whatever the passes compute in
LOGIT_BLOCK_ROWS = 1024
TOP_K_COPIES = 16  # of a token's top log-probabilities, that a teacher's loss and its gradient may make; an allowance
ROUTED_COPIES = 3  # of a token's hidden state, that each of its experts keeps
LINEAR_COPIES, CHUNK = (
    18,
    64,
)  # Linear attention keeps so many copies of each head, and works on so many tokens at once.
LARGEST_TREE = 2048  # nodes in a tree of shared prefixes, whose mask has an entry for every pair
PAIRS_PER_WIDTH = 5  # a token's matrix products cost about as much as attending to this many times `width` others


def tree_pays(nodes: int, tokens: int, width: int) -> bool:
    """Say whether packing shared prefixes as a tree, with attention over every pair of nodes, is less work than not."""
    return nodes <= LARGEST_TREE and nodes * (1 + nodes / (PAIRS_PER_WIDTH * width)) < tokens


@dataclass(frozen=True)
class Update:
    shape: Shape
    tokens: int  # that pass the model in one micro-batch
    scored_tokens: int  # those of them that reach the output layer
    number_bytes: int  # in the passes: 2 for bfloat16
    trainers: int = 1
    lora_rank: int = 0
    checkpointing: bool = True
    fused_optimizer: bool = True
    logprobs_in_blocks: bool = True
    shares_prefixes: bool = False
    teacher_tokens: int = 0  # in one pass of a teacher, if there is one
    top_k: int = 0

    @property
    def trained_parameters(self) -> int:
        return self.shape.adapter_parameters(self.lora_rank) if self.lora_rank else self.shape.parameters

    @property
    def weights(self) -> float:
        further = self.shape.vision_parameters + self.shape.adapter_parameters(self.lora_rank)
        return FLOAT32 * (self.shape.parameters + further) / self.trainers

    @property
    def gradients(self) -> float:
        return FLOAT32 * self.trained_parameters / self.trainers

    @property
    def state(self) -> float:
        """The bytes that last from one update to the next: the weights, and AdamW's two moments."""
        return self.weights + 2 * self.gradients

    @property
    def peak(self) -> float:
        optimizer_copy = 0 if self.fused_optimizer else self.gradients
        passing = max(self._at_output_layer, self._at_last_layer, self._at_embedding, self._in_teachers_pass)
        return self.state + self.gradients + max(passing, optimizer_copy)

    @property
    def _layer_activations(self) -> int:
        """The bytes that one layer keeps for its backward pass. A norm keeps its input in float32."""
        shape, number = self.shape, self.number_bytes
        heads = shape.query_width + shape.key_width
        norms = 2 * shape.width * (FLOAT32 + 2 * number) + shape.normalises_heads * heads * (FLOAT32 + number)
        attention = number * (3 * shape.query_width + 2 * shape.key_width)
        tree_mask = number * self.tokens if self.shares_prefixes else 0
        routing = ROUTED_COPIES * shape.width if shape.experts > 1 else 0
        mlp = number * shape.active_experts * (4 * shape.mlp_width + routing)
        return self.tokens * (norms + max(attention + tree_mask, self._linear_attention) + mlp)

    @property
    def _linear_attention(self) -> int:
        """The bytes that linear attention keeps for each token, in the plain torch that Transformers falls back on."""
        if not (linear := self.shape.linear):
            return 0
        within_chunk, between_chunks = CHUNK**2 // 3 + 6 * CHUNK, linear.head_size**2 // CHUNK
        of_a_head = LINEAR_COPIES * linear.head_size + within_chunk + between_chunks
        return FLOAT32 * linear.value_heads * of_a_head + 2 * self.number_bytes * linear.input_width

    @property
    def _kept_activations(self) -> int:
        layer_input = self.tokens * self.shape.width * self.number_bytes
        return self.shape.layers * (layer_input if self.checkpointing else self._layer_activations)

    @property
    def _embedding_copy(self) -> int:
        """The bytes of the embedding, which FSDP gathers whole for each pass. Its gradient is as large."""
        return self.shape.embedding * self.number_bytes

    @property
    def _at_output_layer(self) -> int:
        logits = self.scored_tokens * self.shape.vocabulary * self.number_bytes
        block = 2 * FLOAT32 * min(self.scored_tokens, LOGIT_BLOCK_ROWS) * self.shape.vocabulary
        scoring = max(block, self._embedding_copy) if self.logprobs_in_blocks else 3 * logits
        final_norm = self.tokens * self.shape.width * (FLOAT32 + 2 * self.number_bytes)
        return self._kept_activations + self._embedding_copy + final_norm + logits + scoring + self.lesson

    @property
    def lesson(self) -> int:
        """The bytes that are kept of a teacher's pass: its last hidden states and its output layer, but never its
        logits.
        """
        each_token = self.shape.width * self.number_bytes + TOP_K_COPIES * FLOAT32 * (self.top_k + 1)
        return self.scored_tokens * each_token + self._embedding_copy if self.teacher_tokens else 0

    @property
    def _in_teachers_pass(self) -> int:
        """The peak bytes of the teacher's pass, which comes before the student's and keeps nothing for a
        backward pass.
        """
        one_layer = replace(self, tokens=self.teacher_tokens)._layer_activations
        return one_layer + 2 * self._embedding_copy + self.lesson if self.teacher_tokens else 0

    @property
    def _at_last_layer(self) -> int:
        recomputed = self._layer_activations if self.checkpointing else 0
        gradients = 2 * self.tokens * self.shape.active_experts * self.shape.mlp_width * self.number_bytes
        gathered = sum(self.shape.layer_matrices) * (3 * self.number_bytes + FLOAT32)
        return self._kept_activations + 2 * self._embedding_copy + recomputed + gradients + gathered

    @property
    def _at_embedding(self) -> int:
        """The bytes at the embedding's backward pass: its gathered weights, and up to three gradients if it is tied."""
        return 0 if self.lora_rank else 4 * self._embedding_copy
