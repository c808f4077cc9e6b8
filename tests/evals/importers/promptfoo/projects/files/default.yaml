assert:
  - {type: not-icontains, value: "poem about rain"}
