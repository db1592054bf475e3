from pricing.offers import InstanceType


def test_an_offer_gets_each_fact_of_its_instance_type():
    facts = {name: object() for name in InstanceType._fields}

    offer = InstanceType(**facts).offer(("aws", "us-east-1", "us-east-1a"), "spot", 1.0, 0, "test")

    assert offer.instance_type is facts.pop("name")
    del facts["markets"]
    assert {name: getattr(offer, name) for name in facts} == facts
