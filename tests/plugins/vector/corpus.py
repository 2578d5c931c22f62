"""Passages, each with a question that it answers in other words. The pairs are model-labelled."""

PASSAGES = {
    "refunds": (
        "Purchases can be returned within thirty days, and we repay the full price to your card.",
        "How do I get my money back for something I bought?",
    ),
    "shipping": (
        "Parcels leave the warehouse the next morning and usually arrive in three working days.",
        "How long does delivery take?",
    ),
    "password": (
        "If you cannot sign in, choose the reset link and we will email you a one-time code.",
        "I forgot the password to my account",
    ),
    "allergy": (
        "Our kitchen handles peanuts and sesame, so traces may be present in every dish.",
        "Is the food safe for someone with a nut allergy?",
    ),
    "parking": (
        "Guests may leave vehicles in the garage under the hotel for twelve euros a night.",
        "Where can I park my car?",
    ),
    "pets": (
        "Well-behaved dogs and cats are welcome in ground-floor rooms.",
        "May I bring my puppy along?",
    ),
    "leave": (
        "Employees earn twenty-eight days of paid annual leave, to be agreed with their manager.",
        "How much vacation do staff get?",
    ),
    "tides": (
        "The Moon's gravity pulls on the oceans, which raises and lowers the water twice daily.",
        "What causes high and low tide?",
    ),
    "leaves": (
        "In autumn chlorophyll breaks down, revealing the yellow and orange pigments of foliage.",
        "Why do trees change colour in the fall?",
    ),
    "yeast": (
        "Yeast feeds on sugars and releases carbon dioxide, whose bubbles inflate the dough.",
        "What makes bread rise?",
    ),
    "vaccines": (
        "Immunisation trains the body to recognise a germ, so that it makes antibodies quickly.",
        "How do vaccines protect us from disease?",
    ),
    "inflation": (
        "When the money supply grows faster than output, goods become dearer year after year.",
        "Why do prices keep going up?",
    ),
    "puncture": (
        "Lever the tyre off the wheel, find the hole in the inner tube, and glue a patch over it.",
        "How can I repair a flat on my bicycle?",
    ),
    "battery": (
        "Dim the screen and close background apps to make a charge last longer.",
        "My phone runs out of power too quickly",
    ),
    "sleep": (
        "Avoid coffee after noon and keep the bedroom dark and cool to ease insomnia.",
        "What helps when I lie awake at night?",
    ),
    "stains": (
        "Blot spilled claret at once, then soak the fabric in cold water before laundering.",
        "How do I get red wine out of a shirt?",
    ),
    "merge": (
        "When two branches edit the same lines, git stops and asks you to pick which to keep.",
        "What should I do about a merge conflict?",
    ),
    "quakes": (
        "Tectonic plates stick along faults and then slip suddenly, which shakes the ground.",
        "Why do earthquakes happen?",
    ),
    "houseplant": (
        "Succulents store moisture, so let their soil dry out for two weeks between drinks.",
        "How often should I water a cactus?",
    ),
    "guitar": (
        "Turn each peg until its string sounds E, A, D, G, B and E, from the thickest down.",
        "How is a guitar tuned?",
    ),
}
