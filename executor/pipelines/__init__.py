"""Runs exported folders: text in and out, and speech to text.

folder         which files a folder or a repository holds, and what its configs declare
pipeline       the folder's models, opened
preparation    what is done to a model before it is opened
text           tokens from text, and text from tokens as they come
templates      chat templates
generation     `generate`
chat           a conversation that keeps its cache
front_end      from samples to what a speech model takes
recordings     a recording, window by window
transcriber    what the two kinds of speech model share
seq2seq        speech through an encoder and a decoder, as in Whisper
ctc            speech through a CTC model
transcription  `transcribe`
transcripts    its result, as text, subtitles or JSON
trial_decoding a short decode that records what each model is fed
folder_writing a copy of a folder, with other models in it
"""
