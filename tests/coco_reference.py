"""mAP from pycocotools itself, with its default settings."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def _annotations(images):
    return [
        {"image_id": number, "category_id": int(class_id), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, image in enumerate(images)
        for (x1, y1, x2, y2), class_id in zip(np.reshape(image.xyxy, (-1, 4)).tolist(), image.class_id, strict=True)
    ]


def pycocotools_map(truth, found):
    labels = COCO()
    labels.dataset = {
        "images": [{"id": number} for number in range(len(truth))],
        "categories": [{"id": number} for number in range(10)],
        "annotations": [box | {"id": n, "area": 1, "iscrowd": 0} for n, box in enumerate(_annotations(truth), 1)],
    }
    labels.createIndex()
    scores = [float(score) for image in found for score in image.confidence]
    results = [box | {"score": score} for box, score in zip(_annotations(found), scores, strict=True)]
    evaluation = COCOeval(labels, labels.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1], 100 * evaluation.stats[0]
