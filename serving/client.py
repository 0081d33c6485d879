"""A client for TF Serving and the embedded server alike. It does not import TensorFlow."""

from collections.abc import Iterable, Sequence
from typing import Self

import grpc

from nextclick.serving import contract, wire
from nextclick.serving.contract import DEFAULT_K, MAX_REQUEST_ROWS, MODEL_NAME, Recommendation


class Client:
    """Safe to share among threads. A request that fails, or takes over `timeout` seconds, raises `grpc.RpcError`."""

    def __init__(
        self,
        address: str = "127.0.0.1:8500",
        timeout: float = 2.0,
        model: str = MODEL_NAME,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        self.timeout, self.model = timeout, model
        options = [("grpc.max_receive_message_length", -1)]
        self._channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self._predict = self._channel.unary_unary(
            wire.PREDICT, wire.PredictRequest.SerializeToString, wire.PredictResponse.FromString
        )

    def recommend(
        self,
        session: Iterable[str],
        k: int = DEFAULT_K,
        *,
        deny: Iterable[str] = (),
        allow: Iterable[str] | None = None,
        exclude_seen: bool = False,
    ) -> Recommendation:
        """`session` is the clicked ids, oldest first. `allow=None` allows every item, and `allow=[]` none."""
        return self.recommend_many([session], k, deny=deny, allow=allow, exclude_seen=exclude_seen)[0]

    def recommend_many(
        self,
        sessions: Sequence[Iterable[str]],
        k: int = DEFAULT_K,
        *,
        deny: Iterable[str] = (),
        allow: Iterable[str] | None = None,
        exclude_seen: bool = False,
    ) -> list[Recommendation]:
        """Sends as many requests as the servers' limits need; the deadline is for each."""
        inputs = contract.request(sessions, k, deny, allow, exclude_seen)
        row_bytes = max(
            (sum(len(inputs[name][i]) for name in ("session", "deny", "allow")) for i in range(len(sessions))),
            default=0,
        )
        size = max(1, min(MAX_REQUEST_ROWS, contract.MAX_REQUEST_BYTES // (row_bytes + 64)))
        found = []
        for start in range(0, len(sessions), size):
            rows = {name: column[start : start + size] for name, column in inputs.items()}
            response = self._predict(wire.predict_request("recommend", rows, self.model), timeout=self.timeout)
            found += contract.recommendations({name: wire.unpack(tensor) for name, tensor in response.outputs.items()})
        return found

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
