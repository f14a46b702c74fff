"""Splits text into word pieces, with a vocabulary made from the catalogue or with a pretrained one."""

from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from dataset_converters.errors import InputError, first_line
from recbole_mm.features import hub
from recbole_mm.features.loading import load_tokenizer, loading
from recbole_mm.features.towers import clip
from recbole_mm.features.words import frequent_words

_SUMMARY, _UNKNOWN = "[CLS]", "[UNK]"


def own_vocabulary(texts: list[str], size: int, max_tokens: int) -> list[str]:
    """Frequent words whole, and the letters to spell the others.

    It is counted here because the library's trainers break ties differently from run to run.
    """
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    plain = (normalizer.normalize_str(clip(text, max_tokens)) for text in texts)
    words = frequent_words([word for word, _ in splitter.pre_tokenize_str(text)] for text in plain)
    letters = sorted(set("".join(words)))
    return list(dict.fromkeys([_SUMMARY, _UNKNOWN, *letters, *(f"##{letter}" for letter in letters), *words[:size]]))


def own_pieces(texts: list[str], vocabulary: list[str], max_tokens: int) -> list[list[int]]:
    numbers = {piece: number for number, piece in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordPiece(numbers, unk_token=_UNKNOWN))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    encodings = tokenizer.encode_batch([clip(text, max_tokens) for text in texts])
    return [[0, *encoding.ids[: max_tokens - 1]] for encoding in encodings]


def pretrained_pieces(texts: list[str], tokenizer: str, max_tokens: int) -> list[list[int]]:
    """Pieces by a Hugging Face tokeniser, with its start and end tokens."""
    folder = hub.model_folder(tokenizer, "pretrained_tokenizer", weights=False)
    with loading("pretrained_tokenizer", folder):
        split = load_tokenizer(folder)
    return split([clip(text, max_tokens) for text in texts], truncation=True, max_length=max_tokens)["input_ids"]


def beit3_pieces(texts: list[str], model_file: Path, max_tokens: int) -> list[list[int]]:
    """SentencePiece as XLM-RoBERTa numbers it: start 0, end 2, unknown 3, and other pieces one higher."""
    try:
        from sentencepiece import SentencePieceProcessor

        splitter = SentencePieceProcessor(model_file=str(model_file))
    except ImportError:
        raise InputError("BEiT-3's tokeniser needs SentencePiece: pip install sentencepiece") from None
    except (OSError, RuntimeError) as error:
        raise InputError(f"BEiT-3 needs --pretrained_tokenizer=PATH/beit3.spm ({first_line(error)}).") from None
    split = splitter.encode([clip(text, max_tokens) for text in texts])
    return [[0, *(piece + 1 if piece else 3 for piece in pieces[: max_tokens - 2]), 2] for pieces in split]
