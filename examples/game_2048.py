"""2048 on a 3 x 3 board. Of its many millions of positions, only those that come up are kept."""

import mcrs

ROWS, COLUMNS = [(0, 1, 2), (3, 4, 5), (6, 7, 8)], [(0, 3, 6), (1, 4, 7), (2, 5, 8)]
LINES = {"left": ROWS, "up": COLUMNS, "right": [it[::-1] for it in ROWS], "down": [it[::-1] for it in COLUMNS]}


def slid(board, move):
    after, score = [0] * 9, 0
    for line in LINES[move]:
        tiles = [board[cell] for cell in line if board[cell]]
        for place in range(2):
            if place + 1 < len(tiles) and tiles[place] == tiles[place + 1]:
                tiles[place] += tiles.pop(place + 1)
                score += tiles[place]
        for cell, tile in zip(line, tiles, strict=False):
            after[cell] = tile
    return tuple(after), score


def with_new_tile(board, rng):
    cell = rng.choice([cell for cell in range(9) if not board[cell]])
    return (*board[:cell], rng.choice([2, 4], p=[0.9, 0.1]), *board[cell + 1 :])


def legal(board):
    return [move for move in LINES if slid(board, move)[0] != board]


def step(board, move, rng):
    board, score = slid(board, move)
    board = with_new_tile(board, rng)
    return board, score, not legal(board)


game = mcrs.Simulator(lambda rng: with_new_tile(with_new_tile((0,) * 9, rng), rng), step, actions=LINES, legal=legal)
print(learned := mcrs.control.on_policy(game, episodes=2000, rng=0))
corner = mcrs.Policy.from_rule(lambda board, rng: legal(board)[0])
print(mcrs.compare(game, {"learned": learned.policy, "corner": corner}, episodes=500, rng=0))
