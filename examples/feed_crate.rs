//! The job of feed.cpp with the crate, on the CPU: `cargo run --example feed_crate examples/data/digits`.

use std::path::Path;
use std::{env, fs, thread};

use stoker::array::Array;
use stoker::cache::Cache;
use stoker::queue::{Consumer, Options, Producer, Queue};

const BATCH: usize = 128;
const CLASSES: usize = 10;

/// One part of a folder in MNIST's format, not gzipped.
struct Set {
    images: Vec<u8>,
    labels: Vec<u8>,
}

impl Set {
    fn read(folder: &Path, part: &str) -> std::io::Result<Self> {
        let body = |name: &str, header: usize| {
            fs::read(folder.join(format!("{part}-{name}"))).map(|file| file.into_iter().skip(header).collect())
        };
        Ok(Self { images: body("images-idx3-ubyte", 16)?, labels: body("labels-idx1-ubyte", 8)? })
    }

    fn pixels(&self) -> usize {
        self.images.len() / self.labels.len()
    }

    /// Sends the set through a queue from another thread, and calls `visit` with each image and its label.
    fn feed(&self, mut visit: impl FnMut(&[u8], usize)) -> stoker::Result<()> {
        let queue = Queue::create(Options::new(Some("cpu"), &[BATCH * self.pixels(), BATCH]))?;
        let name = queue.observer().name();
        let (mut producer, mut consumer) = (Producer::open(None, name, None)?, Consumer::open(None, name, None)?);
        let batches = || self.images.chunks(BATCH * self.pixels()).zip(self.labels.chunks(BATCH));
        thread::scope(|scope| {
            scope.spawn(move || {
                batches()
                    .try_for_each(|(images, labels)| {
                        producer.push(&[Array::bytes(images), Array::bytes(labels)], 0, None)
                    })
                    .or_else(|error| producer.fail(&error.to_string()))
            });
            // Dropping the queue wakes the producer, so an early return cannot leave it blocked.
            let _owner = queue;
            for _ in batches() {
                let batch = consumer.front(None)?;
                let [images, labels] = [0, 1].map(|index| batch.column(index).expect("it is on the host").data());
                images.chunks(self.pixels()).zip(labels).for_each(|(image, &label)| visit(image, label.into()));
                consumer.pop()?;
            }
            Ok(())
        })
    }
}

/// The mean image of each class.
fn train(set: &Set) -> stoker::Result<Vec<u8>> {
    let (mut sums, mut counts) = (vec![vec![0.0; set.pixels()]; CLASSES], [0.0; CLASSES]);
    set.feed(|image, label| {
        counts[label] += 1.0;
        sums[label].iter_mut().zip(image).for_each(|(sum, &pixel)| *sum += f64::from(pixel));
    })?;
    println!("model: built from {} images", set.labels.len());
    Ok(sums
        .iter()
        .zip(counts)
        .flat_map(|(sums, count)| sums.iter().flat_map(move |sum| (sum / count).to_le_bytes()))
        .collect())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = env::args_os().nth(1).ok_or("usage: feed_crate DATA")?;
    let (training, test) = (Set::read(folder.as_ref(), "train")?, Set::read(folder.as_ref(), "t10k")?);
    let key = blake3::Hasher::new().update(&training.images).update(&training.labels).finalize();
    let model =
        Cache::open(None)?.get_or_compute("feed_crate/class-means-1", key.as_bytes(), None, || train(&training))?;
    let means: Vec<f64> = model.value().as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect();

    let mut correct = 0;
    test.feed(|image, label| {
        let distance =
            |mean: &[f64]| mean.iter().zip(image).map(|(mean, &pixel)| (mean - f64::from(pixel)).powi(2)).sum::<f64>();
        let nearest = means.chunks(image.len()).map(distance).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
        correct += usize::from(nearest.is_some_and(|(class, _)| class == label));
    })?;
    println!("accuracy: {correct}/{}", test.labels.len());
    Ok(())
}
