"""Two vision models share a pool. The detector's boxes and scores are sliced only after the segmenter has run.

expect: pool-conflict
result: wrong
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close, random_batches


@torch.no_grad()
def main(bug):
    segmenter, detector = convnet(), convnet(outputs=6)

    def segment(frame):
        return segmenter(frame).softmax(dim=1).mean(dim=(2, 3))

    def detect(frame):
        maps = detector(frame[:, :, ::8, ::8])
        return maps[:, :4].exp(), maps[:, 4:].sigmoid()

    frames = random_batches(4, 1, 3, 96, 96)
    stream = torch.cuda.Stream()
    graphed_segment = Graphed(segment, frames[0], stream=stream)
    graphed_detect = Graphed(detect, frames[0], stream=stream, pool=graphed_segment.graph.pool() if bug else None)

    def describe(frame, detect, segment):
        boxes, scores = detect(frame)  # <- blame
        areas = segment(frame)  # <- blame
        return boxes[:, 2] * boxes[:, 3] * scores[:, 1] * areas[0, 0]  # <- blame

    got = [describe(frame, graphed_detect, graphed_segment) for frame in frames]
    return close(got, [describe(frame, detect, segment) for frame in frames], atol=1e-3)


run_case(main)
