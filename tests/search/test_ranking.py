import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.registry.listing import Listing
from callwarden.search.finder import Index
from callwarden.search.lexical import Lexicon


def listing(name, description, **properties):
    return Listing(name, description, {"type": "object", "properties": properties}, "read", "")


TOOLS = [
    listing("refund_order", "Give back the money for a delivered order."),
    listing("order", "List the orders of a customer."),
    listing("order_order_order", "Order an order."),
    listing("getHTTPStatus", "Probe a site."),
    listing("diceroller", "For tabletop games."),
    listing("find_provider", "Find a professional.", kind={"enum": ["dentist", "plumber"]}),
    listing("cafes", "Liste des cafés."),
    listing("tuikuan", "为已送达的订单办理退款"),
    listing("tianqi", "查询城市的天气预报"),
    listing("kucun", "查询商品SKU的库存数量"),
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("please get my orders refunded", "refund_order"),
        ("order", "order"),
        ("http status", "getHTTPStatus"),
        ("throw two dice", "diceroller"),
        ("I need a dentist", "find_provider"),
        ("profesional", "find_provider"),
        ("CAFÉ", "cafes"),
        ("我想退款", "tuikuan"),
        ("明天北京天气怎么样？", "tianqi"),
        ("这个ＳＫＵ还剩多少", "kucun"),
        ("帮我看看http状态", "getHTTPStatus"),
        ("zebra", None),
        ("the of ?!", None),
    ],
)
def test_the_best_tool_comes_first(query, first):
    assert Index(TOOLS).best(query, TOOLS, 1, None) == ([first] if first else [])


TEXT = st.lists(
    st.sampled_from(["order", "orders", "reorder", "bill", "billing", "订单", "退款", "7"]), max_size=5
).map(" ".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(TEXT, st.booleans()), max_size=8), TEXT | st.text(max_size=20))
def test_hidden_tools_change_no_score(tools, query):
    listings = [listing("t", text) for text, _ in tools]
    shown = [number for number, (_, is_shown) in enumerate(tools) if is_shown]
    alone = Lexicon([listings[number] for number in shown]).scores(query, range(len(shown)))
    assert Lexicon(listings).scores(query, shown) == {shown[at]: score for at, score in alone.items()}
