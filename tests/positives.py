"""Positives in one voice, for tests on real models. They are model-written."""

REQUESTS = """\
why was my card declined at the shop?
how do i transfer money to my other account
i need to change my pin
my refund still hasn't arrived, where is it?
can i withdraw cash abroad
what is this fee on my statement?
i think my card was stolen
how long does a deposit take to clear?
my payment is still pending
can you tell me my balance
i want to close my savings account
why did my transfer fail?
is there a limit on how much i can pay in
the atm kept my card, what do i do?
i was charged twice for one transaction
how do i cancel a direct debit
can i get a loan?
my salary has not reached my account
where do i find my iban?
i would like to raise my overdraft""".splitlines()

QUESTIONS = """\
Why does bread rise in the oven?
Who painted the ceiling of that chapel?
How far is the nearest petrol station?
Did your sister enjoy the concert?
What time does the library close?
Can penguins really not fly?
Where did you buy that jacket?
Is the election in May or June?
How many players are on a rugby side?
Which route avoids the motorway?
Have they repaired the roof yet?
Are lemons more acidic than limes?
When was the telephone invented?
Would a bigger screen be worth it?
Do cats dream?
Whose umbrella is this?
What caused the market to fall?
Should we invite the neighbours?
How do vaccines work?
Will the train be late again?""".splitlines()
