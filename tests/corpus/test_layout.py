from pathlib import PurePosixPath

import pytest

from captcha_server.corpus.ambiguity import AmbiguousError
from captcha_server.corpus.layout import category_folders

# A folder in brackets is the category of the pictures in it. A line that begins with "!" is of annotations.
LAYOUTS = {
    "Intel scenes": "seg_train/seg_train/[a] seg_train/seg_train/[b] seg_test/seg_test/[a] seg_pred/seg_pred",
    "one split": "seg_train/seg_train/[sea] seg_train/seg_train/[street]",
    "flat test": "train/[cat] train/[dog] test",
    "flat splits": "train test1",
    "flat splits and one more": "train test extra",
    "split images": "train_images test_images",
    "Keras": "training_set/[cats] training_set/[dogs] test_set/test_set/[cats] single_prediction",
    "nested copy": "[daisy] [rose] flowers/[daisy] flowers/[rose]",
    "nested copy of splits": "train/[a] train/[b] test/[a] xray/train/[a] xray/train/[b] xray/test/[b]",
    "two copies": "natural/[cat] natural/[dog] data/natural/[cat] data/natural/[dog]",
    "Fruits-360": "Training/[Fig] Training/[Kiwi] Test/[Fig] test-multiple_fruits papers",
    "parts": "HAM10000_images_part_1 HAM10000_images_part_2",
    "masks in categories": "[cat]/images !cat/masks [dog]/images !dog/masks",
    "masks under pictures": "[cat] !cat/masks [dog] !dog/masks",
    "Carvana": "train !train_masks test",
    "Roboflow folders": "train/[cat] train/[dog] train/Unlabeled valid/[cat] test/[dog]",
    "Roboflow YOLO": "train/images valid/images test/images",
    "Oxford pets": "images !annotations/trimaps",
    "Stanford dogs": "images/Images/[pug] images/Images/[boxer] !annotations/Annotation/pug",
    "Food-101": "food-101/images/[pizza] food-101/images/[ramen]",
    "Flowers-102": "flowers-102/jpg",
    "Stanford cars": "cars_train cars_test",
    "VOC": "VOC2012/JPEGImages !VOC2012/SegmentationClass !VOC2012/SegmentationObject",
    "COCO": "train2017 val2017",
    "Tiny ImageNet": "train/[n01]/images train/[n02]/images val/images test/images",
    "EuroSAT": "eurosat/2750/[Forest] eurosat/2750/[River]",
    "GTSRB": "Final_Training/Images/[00000] Final_Training/Images/[00001] Final_Test/Images",
    "SUN397": "a/[abbey] a/[airport]/indoor b/[bakery]",
    "MNIST": "training/[3] training/[7] testing/[3]",
    "splits in categories": "[cat]/train [cat]/test [dog]/train [dog]/test",
    "years in categories": "[cat]/2023 [cat]/2024 [dog]/2023 [dog]/2024",
    "categories in years": "2023/[cat] 2023/[dog] 2024/[cat] 2024/[dog]",
    "kinds in categories": "[cat]/tabby [cat]/black [dog]/pug [dog]/black",
    "vehicles": "[train] [bus] [car] test",
    "vehicles in splits": "train/[train] train/[bus] val/[train]",
    "kinds of vehicle": "[train]/steam [train]/diesel [bus]/school [bus]/city",
    "kinds of train": "[steam_train] [toy_train] [test_tube]",
    "costumes": "[masks] [hats]",
    "figures beside": "images/[cat] images/[dog] docs",
    "odd pictures beside": "[cat] [dog] [fox] images/icons",
}


def paths_of(layout, top=""):
    return {
        PurePosixPath(top + line.strip("!").replace("[", "").replace("]", ""), f"{number}.jpg"): line
        for line in layout.split()
        for number in range(3)
    }


@pytest.mark.parametrize("top", ["", "archive (1)/", "My set/My set/"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_packaging_never_becomes_a_category(name, top):
    paths = paths_of(LAYOUTS[name], top)
    expected = {
        path: line.partition("[")[2].partition("]")[0] or None
        for path, line in paths.items()
        if not line.startswith("!")
    }
    assert category_folders(list(paths)) == expected


@pytest.mark.parametrize(
    ("layout", "outer"),
    [("colour/cat colour/dog grey/cat grey/dog", "colour"), ("train/cat train/dog x", "train")],
)
def test_two_likely_levels_are_asked_about(layout, outer):
    paths = list(paths_of(layout, "top/"))
    with pytest.raises(AmbiguousError) as caught:
        category_folders(paths)
    assert (caught.value.choices["2"].split(", ")[0], caught.value.choices["3"]) == (outer, "cat, dog")
    assert [category_folders(paths, level)[paths[0]] for level in (2, 3, 4)] == [outer, "cat", None]


def test_a_path_of_any_depth_is_placed():
    assert len(category_folders([PurePosixPath("a/" * 5000, "1.jpg")])) == 1
