"""Every setting of every model, and the named models as sets of them. Imports no framework."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Pool = Literal["mean", "sum", "max", "min"]


class Settings(BaseModel):
    """A typed group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Settings):
    """`name` picks the defaults; any other field overrides them."""

    name: str = Field("hybrid", description="The model, which sets the defaults of the rest")
    encoder: Literal["attention", "transformer", "set", "gru"] = Field("attention", description="Session encoder")
    width: int = Field(100, ge=4, le=2048, description="Length of item and session vectors")
    max_length: int = Field(50, ge=1, le=1000, description="Newest clicks of a session that the model reads")
    dropout: float = Field(0.3, ge=0, lt=1, description="Dropout on the clicked items' vectors")
    scale: float = Field(12.0, gt=0, le=40, description="A logit is this times a cosine")
    item_bias: bool = Field(True, description="Learn one number per item, added to its logit")
    pointer: bool = Field(False, description="Give the session's own clicks logits of their own")
    rerank: bool = Field(False, description="Re-rank the best candidates with item-to-item tables")
    shortlist: int = Field(1024, ge=0, description="Fewest items near a session to take candidates from; 0 takes all")

    graph_depth: int = Field(0, ge=0, le=8, description="Hypergraph convolution layers, L")
    positions: bool = Field(True, description="Add reverse positions (Transformer and set encoders)")
    transformer_depth: int = Field(1, ge=1, le=8, description="Transformer blocks")
    heads: int = Field(4, ge=1, description="Attention heads")
    identity_start: bool = Field(True, description="Start the encoder as a mean of its clicks, not from N(0, 0.1)")
    contrast_weight: float = Field(0.0, ge=0, description="β, the weight of the cross-view contrast")
    divergence_weight: float = Field(0.0, ge=0, description="λ, the weight of the KL term")
    epsilon: float = Field(0.2, ge=0, description="ε, the size of the adversarial perturbation")
    perturbation: Literal["l2", "sign"] = Field("l2", description="Scale each row's gradient, or take its sign")
    view_batch: int = Field(100, ge=2, description="Sessions of each batch that form the session view")

    set_extension: bool = Field(True, description="Use DSETRec's set network; without it, a plain mean")
    first_pool: Pool | Literal["attention"] = Field("mean", description="DSETRec's inner pool")
    second_pool: Pool = Field("sum", description="DSETRec's outer pool")
    every_prefix: bool = Field(True, description="Train on every prefix, not only on each session's last click")

    loss: Literal["cross_entropy", "top1"] = Field("cross_entropy", description="TOP1 works on raw dot products")
    negatives: int = Field(2048, ge=0, description="Items sampled for each batch's softmax; 0 takes them all")
    batch_size: int = Field(1024, ge=2, description="Examples in a batch, at most; small logs get smaller batches")
    shuffle: Literal["examples", "sessions"] = Field("examples", description="Sessions keep their prefixes together")
    epochs: int = Field(4, ge=1, description="Passes over the training part, at most")
    patience: int = Field(2, ge=1, description="Stop after this many epochs without a better validation score")
    learning_rate: float = Field(1e-2, gt=0, description="Peak learning rate")
    decay: bool = Field(True, description="Warm the learning rate up, then decay it along a cosine")
    sparse_updates: bool = Field(True, description="Update only the item vectors that a batch touched")
    l2: float = Field(0.0, ge=0, description="Weight of the squared norm of all parameters")
    train_share: float = Field(1.0, gt=0, le=1, description="Share of the training sessions to keep, at random")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of everything random")

    @model_validator(mode="before")
    @classmethod
    def _start_from_named_model(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        name = given.get("name", "hybrid")
        if not isinstance(name, str) or name not in MODELS:
            raise ValueError(f"there is no model {name!r}; choose one of {', '.join(MODELS)}")
        return MODELS[name] | given

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.encoder == "transformer" and self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.pointer and (self.loss == "top1" or self.encoder == "gru"):
            raise ValueError("the pointer shares the catalogue's softmax, so it works with neither TOP1 nor the GRU")
        if self.rerank and not self.learns:
            raise ValueError(f"{self.name} has no item vectors for the re-ranker to read")
        if self.rerank and self.loss == "top1":
            raise ValueError("the re-ranker corrects a softmax's probabilities, and TOP1 gives none")
        return self

    @property
    def learns(self) -> bool:
        """Whether the model is trained by gradient descent, as opposed to counted."""
        return self.name not in COUNTED

    @property
    def reads_neighbours(self) -> bool:
        return self.rerank or self.name in ("item-knn", "sequential-rules")


COUNTED = ("popularity", "recent", "item-knn", "sequential-rules", "vsknn")
_PUBLISHED = {"identity_start": False, "decay": False, "sparse_updates": False, "dropout": 0.0, "learning_rate": 1e-3}
_BCHREC = {"encoder": "transformer", "graph_depth": 3, "contrast_weight": 0.01, "divergence_weight": 0.005}
_DSETREC = {"encoder": "set", "positions": False, "shuffle": "sessions"}

MODELS: dict[str, dict[str, Any]] = {
    "hybrid": {"pointer": True, "rerank": True},
    "bchrec": _BCHREC
    | {"batch_size": 2048, "graph_depth": 1, "width": 200, "scale": 16.0, "learning_rate": 7e-3, "epochs": 3}
    # Only `view_batch` of a batch's sessions form the session view; these give each the paper's weight.
    | {"contrast_weight": 0.0005, "divergence_weight": 0.00025},
    "bchrec-paper": _BCHREC
    | _PUBLISHED
    | {"negatives": 0, "batch_size": 100, "scale": 12.0, "item_bias": False, "l2": 1e-5, "epochs": 30},
    "dsetrec": _DSETREC | {"scale": 15.0, "dropout": 0.25, "learning_rate": 3e-3, "epochs": 5},
    "dsetrec-paper": _DSETREC | _PUBLISHED | {"loss": "top1", "width": 256, "batch_size": 512, "epochs": 30},
    "gru": {"encoder": "gru", "item_bias": False, "max_length": 20},
    **{name: {} for name in COUNTED},
}
