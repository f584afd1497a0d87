"""What a sum is: summands, requests, masks, refusals, kits and the accounting of ε."""
