"""The questions of capitals.yaml."""

import datasets

PAIRS = """
Australia:Canberra Austria:Vienna Brazil:Brasília Canada:Ottawa China:Beijing Cuba:Havana Egypt:Cairo
Germany:Berlin Ghana:Accra Greece:Athens Hungary:Budapest Ireland:Dublin Italy:Rome Japan:Tokyo Kenya:Nairobi
Morocco:Rabat Nigeria:Abuja Norway:Oslo Peru:Lima Poland:Warsaw Portugal:Lisbon Spain:Madrid Turkey:Ankara
Vietnam:Hanoi
"""


def load(**_metadata: object) -> dict[str, object]:
    rows = [dict(zip(("country", "capital"), pair.split(":"), strict=True)) for pair in PAIRS.split()]
    return {"test": datasets.Dataset.from_list(rows)}
