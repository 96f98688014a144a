"""A graph builder for each architecture that runs locally."""

from collections.abc import Callable

from shortlist.models.local.architectures.bert import Bert, XlmRoberta
from shortlist.models.local.architectures.modernbert import ModernBert
from shortlist.models.local.architectures.mpnet import MpNet
from shortlist.models.local.architectures.protocol import Architecture, Config, setting
from shortlist.values.errors import SetupError

_BY_MODEL_TYPE: dict[str, Callable[[Config], Architecture]] = {
    "bert": Bert,
    "xlm-roberta": XlmRoberta,
    "mpnet": MpNet,
    "modernbert": ModernBert,
}


def architecture_of(model: str, config: Config) -> Architecture:
    if config.get("model_type") not in _BY_MODEL_TYPE:
        raise SetupError(
            f"{model} is a {config.get('model_type')!r} model; only BERT, XLM-R, MPNet and ModernBERT models run "
            "locally. Serve it with TEI, vLLM or the like, and configure it as a remote model"
        )
    try:
        setting(config, "auto_map", None, [None])
        return _BY_MODEL_TYPE[config["model_type"]](config)
    except KeyError as missing:
        raise SetupError(f"the config.json of {model} lacks {missing}") from None
    except SetupError as error:
        raise SetupError(f"{model} {error}") from None
