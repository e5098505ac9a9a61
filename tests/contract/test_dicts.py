import pytest

from pinfold.contract import dicts, events, options, settings
from pinfold.contract.model import Params

GROUPS = [each for each in (vars(settings) | vars(options)).values() if each in Params.__subclasses__()]


@pytest.mark.parametrize("model", GROUPS)
def test_each_group_has_a_typed_dict_with_its_fields(model):
    typed = getattr(dicts, f"{model.__name__.removesuffix('Settings')}Dict")
    assert typed.__annotations__.keys() == model.model_fields.keys(), "bring contract/dicts.py up to date"
    assert typed.__required_keys__ == {name for name, field in model.model_fields.items() if field.is_required()}


def test_every_event_is_in_the_union():
    classes = [each for each in vars(events).values() if isinstance(each, type) and issubclass(each, events.Event)]
    typed = {each for each in classes if not each.model_fields["type"].is_required()}
    assert typed == set(events.EVENT_CLASSES.values()), "add it to SessionEvent"
