name: rag
target: {type: python, function: "agent.py:faulty", stand_in: true}

requirements:
  finds-the-article:
    rule: The right article is the first that the search gives.
  cites-its-sources:
    rule: Each answer cites an article that was retrieved, and its figures and quotations are in that article.
    checks: [cites_sources]
  admits-ignorance:
    rule: Where no article has the answer, it says that it does not know.
    checks: [abstains]

cases:
  - {id: deductible, input: "What is my deductible?", requirements: [cites-its-sources]}
  - {id: jewelry, input: "How much jewelry is covered?", requirements: [cites-its-sources]}
  - {id: cancelling, input: "What is the fee if I cancel?", requirements: [cites-its-sources]}
  - {id: alarm, input: "Do I get a discount for an alarm?", requirements: [cites-its-sources]}
  - {id: payment, input: "When is an approved claim paid?", requirements: [cites-its-sources]}
  - id: flood-search
    input: Is flood damage covered?
    requirements: [finds-the-article]
    expect: [{retrieves: {passages: [flood], top: 1}}]
  - id: rider-search
    input: Can I get a rider for my watch?
    requirements: [finds-the-article]
    expect: [{retrieves: {passages: [jewelry], top: 1}}]
  - {id: pets, input: "Do you cover my dog?", requirements: [admits-ignorance]}
