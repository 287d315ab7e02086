"""Prints tests/fixtures/words.json. Run it with a Python that has TensorFlow."""

import json

import tensorflow as tf

words = [bytes((size * 7 + at * at * 31) % 256 for at in range(size)) for size in range(301)]
vocabulary = tf.lookup.KeyValueTensorInitializer(words[::-2], tf.range(len(words[::-2]), dtype=tf.int64))
looked_up = tf.lookup.StaticVocabularyTable(vocabulary, 7).lookup(tf.constant(words))
hashed = tf.strings.to_hash_bucket_fast(words, 2**61 - 1)
print(json.dumps({"hashed": hashed.numpy().tolist(), "looked up": looked_up.numpy().tolist()}))
