"""Decode each rollout as it arrives, off the training thread."""

from concurrent.futures import Future, ThreadPoolExecutor

from cluster.training.rollout_source import DecodedRollout
from cluster.training.serialization import Allocator, decode_message
from curiosity.core.device import DeviceContext

# One thread decompresses more slowly than a GPU trains.
GPU_THREAD_COUNT = 4


class RolloutPrefetcher:
    def __init__(self, device_context: DeviceContext) -> None:
        thread_count = GPU_THREAD_COUNT if device_context.is_cuda else 1
        self._executor = ThreadPoolExecutor(thread_count, "decoder")

    def prefetch(
        self, call_future: Future[Future[bytes]], group: int, actor_index: int, allocate: Allocator
    ) -> Future[DecodedRollout]:
        """Return a future of the decoded response.

        `call_future` resolves to the response's future once the request is sent. The result
        raises the exception of either future, or `CorruptMessageError`.
        """
        result: Future[DecodedRollout] = Future()

        def decode_response() -> None:
            try:
                data = call_future.result().result()
                message = decode_message(data, allocate)
                result.set_result(DecodedRollout(group, actor_index, message, len(data)))
            except BaseException as error:
                result.set_exception(error)

        def on_request_sent(_: object) -> None:
            response: Future = call_future if call_future.exception() else call_future.result()
            response.add_done_callback(lambda _: self._executor.submit(decode_response))

        call_future.add_done_callback(on_request_sent)
        return result

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
