"""One rank of test_lightning_resume.py's job."""

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_ranks import Net, trainer
from ranks import Samples, play, take_records

import stoker


def resume(kind, folder):
    """Returns the unbroken run's batches after the checkpoint, which is in the second of three epochs."""

    def fit(checkpoint, **options):
        loader = kind(Samples(24), 2, shuffle=True, num_workers=1)
        trainer(folder, max_epochs=3, **options).fit(Net(), loader, ckpt_path=checkpoint)

    fit(None, callbacks=[ModelCheckpoint(folder, "{step}", every_n_train_steps=8, save_top_k=-1)])
    unbroken = take_records()[0]
    fit(folder / "step=8.ckpt")
    return unbroken[8:]


if __name__ == "__main__":
    play(resume, stoker.Loader, "stoker")
