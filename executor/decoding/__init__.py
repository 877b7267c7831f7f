"""Turns a model's scores into tokens. Nothing here knows of files, text or audio.

stage        one file of a decoder: what feeds each of its inputs
decoder      one or two stages, and the state that they hand on
encoder      what a decoder attends to
rows         the sequences that are being decoded: advance, select, rewind
cache        their state, on the host, on the device or in place
trials       whether padding, and several tokens at once, leave a decoder's results as they are
settings     how tokens are chosen, as asked for or as a folder declares
constraints  penalties, and tokens that are ruled out or forced
sampling     one token from its scores
search       greedy and sampled decoding
beams        beam search
drafts       proposals that one step verifies
ctc          the labels of a CTC model's frames
"""
